# A span that is similar to a query. Times are relative to the recording's time origin.

string recording
float64 start_s
float64 end_s
float32 distance  # The mean cosine distance along the alignment, with a penalty for changes of pace.
