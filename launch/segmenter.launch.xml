<launch>
  <arg name="data_root" description="Directory that must contain a goal's recordings"/>
  <arg name="output_root" description="Directory that must contain a goal's output"/>
  <node pkg="surgical_task_ros" exec="trajectory_segmenter" output="screen">
    <param name="data_root" value="$(var data_root)" type="str"/>
    <param name="output_root" value="$(var output_root)" type="str"/>
  </node>
</launch>
