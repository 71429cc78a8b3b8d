"""ROS 2 nodes, which only move messages to and from the library."""
