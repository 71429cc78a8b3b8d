<?xml version="1.0" encoding="UTF-8"?>
<root>
  <tabbed_widget name="Main Window" parent="main_window">
    <Tab tab_name="Tasks" containers="1">
      <Container>
        <DockSplitter orientation="-" count="2" sizes="0.6;0.4">
          <DockArea name="Probability">
            <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
              <range left="0" right="30" bottom="0" top="1" />
              <limitY min="0" />
              <curve name="/task_plot/probability/Adjust grip" color="#4e79a7" />
              <curve name="/task_plot/probability/Position needle" color="#f28e2c" />
              <curve name="/task_plot/probability/Pull thread" color="#e15759" />
              <curve name="/task_plot/probability/Push needle" color="#76b7b2" />
              <curve name="/task_plot/probability/Reach for needle" color="#59a14f" />
              <curve name="/task_plot/probability/Transfer needle" color="#edc949" />
            </plot>
          </DockArea>
          <DockArea name="Time remaining, s">
            <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
              <range left="0" right="30" bottom="0" top="10" />
              <limitY min="0" />
              <curve name="/task_forecast/time_remaining_s" color="#4e79a7" />
              <curve name="/task_forecast/time_remaining_low_s" color="#bab0ab" />
              <curve name="/task_forecast/time_remaining_high_s" color="#bab0ab" />
            </plot>
          </DockArea>
        </DockSplitter>
      </Container>
    </Tab>
    <currentTabIndex index="0" />
  </tabbed_widget>
  <use_relative_time_offset enabled="1" />
</root>
