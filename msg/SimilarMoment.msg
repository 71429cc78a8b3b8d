# A nearest neighbor in the training recordings.

string recording
float64 time_s    # Relative to the recording's time origin.
string[] tasks
float32 distance  # In the archive's feature space. Smaller is more similar.
