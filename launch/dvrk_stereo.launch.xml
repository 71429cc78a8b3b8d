<launch>
  <arg name="model" description="Model directory"/>
  <arg name="image" default="/stereo_source/stereo/image_raw" description="Image topic of dvrk_data's bridge"/>
  <let name="stereo" value="true"/>
  <include file="$(find-pkg-share surgical_task_ros)/launch/dvrk.launch.xml">
    <arg name="model" value="$(var model)"/>
  </include>
</launch>
