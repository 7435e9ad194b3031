"""TensorBoard, served from this process."""
