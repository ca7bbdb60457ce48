"""The numpy reference, in float64 or int64. It shares no arithmetic with the targets, so no bug can cancel out."""
