# What is expected to follow one tick. NaN is unknown.

std_msgs/Header header         # The stamp of the tick's TaskProbabilities.
string current_task            # Empty for none. The times are then those of the interval between tasks.
float32 elapsed_s              # Since its estimated start.
float32 time_remaining_s       # The median.
float32 time_remaining_low_s   # The 10th percentile.
float32 time_remaining_high_s  # The 90th percentile.
string[] tasks
float32[] next_probabilities   # One per task: that it is the next to start. Their sum is at most 1.
float32 procedure_remaining_s  # The median time to the end of the operation. Only for phases.
