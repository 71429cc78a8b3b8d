"""Recognition of a stream, tick by tick: input monitoring, decoding and the device gate."""
