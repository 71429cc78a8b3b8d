<launch>
  <arg name="model" description="Model directory"/>
  <arg name="config" default="$(find-pkg-share surgical_task_ros)/config/default.yaml" description="Parameter file"/>
  <arg name="image" default="image" description="Image topic"/>
  <arg name="stereo" default="false" description="The image is side-by-side stereo: use its left half"/>
  <arg name="gate" default="[]" description="Tasks during which to enable a device, as [NAME, NAME]"/>
  <arg name="overlay" default="true" description="Also publish image_annotated"/>
  <arg name="use_sim_time" default="false" description="Use simulated time from /clock"/>
  <!-- Humble has no string comparison, so this variable is looked up. It exists only for the empty list. -->
  <let name="no_gate_[]" value="true"/>

  <group>
    <set_parameter name="use_sim_time" value="$(var use_sim_time)"/>
    <set_parameter name="crop" value="left" if="$(var stereo)"/>
    <set_remap from="image" to="$(var image)"/>
    <node pkg="surgical_task_ros" exec="task_recognizer" output="screen">
      <param from="$(var config)"/>
      <param name="model" value="$(var model)" type="str"/>
    </node>
    <node pkg="surgical_task_ros" exec="task_overlay" output="screen" if="$(var overlay)"/>
    <node pkg="surgical_task_ros" exec="device_gate" output="screen" unless="$(var no_gate_$(var gate) false)">
      <param from="$(var config)"/>
      <param name="tasks" value="$(var gate)"/>
    </node>
  </group>
</launch>
