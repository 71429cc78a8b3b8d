<launch>
  <arg name="model" description="Model directory"/>
  <arg name="image" default="/ECM/image_raw" description="Endoscope image topic"/>
  <arg name="stereo" default="true" description="The image is side-by-side stereo. Set false for a mono scene."/>
  <arg name="use_sim_time" default="true" description="Use simulated time from /clock"/>
  <arg name="config" default="$(find-pkg-share surgical_task_ros)/config/isaac_sim.yaml" description="Parameter file"/>
  <include file="$(find-pkg-share surgical_task_ros)/launch/recognizer.launch.xml">
    <arg name="model" value="$(var model)"/>
  </include>
</launch>
