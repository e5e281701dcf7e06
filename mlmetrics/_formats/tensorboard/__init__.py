"""TensorBoard's event files, read and written without TensorFlow, TensorBoard or protobuf."""
