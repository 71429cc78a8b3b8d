<launch>
  <arg name="model" description="Model directory"/>
  <arg name="image" default="/ambf/env/stereo/left/ImageData" description="Endoscope image topic, which AMBF publishes only with world_stereo.yaml"/>
  <arg name="config" default="$(find-pkg-share surgical_task_ros)/config/ambf.yaml" description="Parameter file"/>
  <include file="$(find-pkg-share surgical_task_ros)/launch/recognizer.launch.xml">
    <arg name="model" value="$(var model)"/>
  </include>
</launch>
