<launch>
  <arg name="model" description="Model directory"/>
  <arg name="recording" description="Recording to publish on the recognizer's input topics"/>
  <arg name="loop" default="false" description="Restart at the end"/>
  <include file="$(find-pkg-share surgical_task_ros)/launch/recognizer.launch.xml">
    <arg name="model" value="$(var model)"/>
  </include>
  <node pkg="surgical_task_ros" exec="recording_player" output="screen">
    <param name="recording" value="$(var recording)" type="str"/>
    <param name="loop" value="$(var loop)"/>
    <remap from="image" to="$(var image)"/>
  </node>
</launch>
