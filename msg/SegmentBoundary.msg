# The start or end of a task.

uint8 START=0
uint8 END=1

uint8 COMPLETED=1    # Another task, or "no task", has followed.
uint8 INTERRUPTED=2  # Recognition has stopped, as on a fault. The task may be unfinished.

std_msgs/Header header        # Detection time.
builtin_interfaces/Time time  # Time of the boundary itself.
string task
uint8 kind
float32 confidence            # From 0 to 1.
string recording              # Offline only. Times are then relative to the recording's time origin.
uint8 reason                  # Of an END: COMPLETED or INTERRUPTED. 0 on a START.
