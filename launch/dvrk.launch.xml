<launch>
  <arg name="model" description="Model directory"/>
  <arg name="rig" default="dvrk" description="Name of the stereo rig"/>
  <arg name="image" default="/$(var rig)/left/image_raw" description="Image topic"/>
  <arg name="config" default="$(find-pkg-share surgical_task_ros)/config/dvrk.yaml" description="Parameter file"/>
  <include file="$(find-pkg-share surgical_task_ros)/launch/recognizer.launch.xml">
    <arg name="model" value="$(var model)"/>
  </include>
</launch>
