"""ROS 1 and ROS 2 bags, and sessions of the dVRK recorder."""
