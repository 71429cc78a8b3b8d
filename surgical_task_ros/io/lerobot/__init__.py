"""LeRobot datasets: formats 2 and 3 are read, and format 3 is written."""
