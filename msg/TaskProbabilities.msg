# The recognition result of one tick.

uint8 UNKNOWN=0     # Never published: the value of an uninitialized message.
uint8 OK=1          # Every required input is fresh, in distribution, and neither frozen nor stationary.
uint8 DEGRADED=2    # Tasks continue from the remaining inputs. If all are stationary, there is no task.
uint8 STALE=3       # No valid input. No task is open.
uint8 UNFAMILIAR=4  # Every input is out of distribution. No task is open.
uint8 PAUSED=5      # The surgeon is not operating. Open tasks are suspended: not reported, and not ended.

std_msgs/Header header   # The newest stamp among the tick's samples. A heartbeat repeats it.
string[] tasks
float32[] probabilities  # One per task. Tasks may overlap, so they need not sum to 1.
string current_task      # The open task that started last. Empty for none.
string next_task         # The task most likely to follow. Empty if unknown.
string[] inputs          # The inputs used for this result.
uint8 status
