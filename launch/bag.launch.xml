<launch>
  <arg name="model" description="Model directory"/>
  <arg name="bag" description="A rosbag2 to replay, in simulated time"/>
  <arg name="image" default="/dvrk/left/image_raw" description="Image topic in the bag"/>
  <let name="use_sim_time" value="true"/>
  <include file="$(find-pkg-share surgical_task_ros)/launch/recognizer.launch.xml">
    <arg name="model" value="$(var model)"/>
  </include>
  <!-- The delay only allows discovery of the player's topics. -->
  <executable cmd="$(exec-in-pkg after_recognizer surgical_task_ros) ros2 bag play $(var bag) --clock 100 --delay 1" output="screen"/>
</launch>
