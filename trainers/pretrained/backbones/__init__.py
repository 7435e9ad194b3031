"""The architectures of the pretrained encoders."""
