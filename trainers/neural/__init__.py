"""Networks, by TensorFlow and Keras."""
