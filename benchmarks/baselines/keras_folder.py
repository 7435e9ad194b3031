"""Trains the network of the recipe quick for one epoch on a directory of images.

python keras_folder.py DIRECTORY LOGDIR
"""

import sys
import time

import keras
from inputs import print_training_result
from keras import layers

started = time.perf_counter()
options = {"image_size": (64, 64), "batch_size": 128, "validation_split": 0.3, "subset": "both", "seed": 0}
train, held_out = keras.utils.image_dataset_from_directory(sys.argv[1], **options)
model = keras.Sequential(
    [
        *(keras.Input((64, 64, 3)), layers.Rescaling(1 / 255), layers.Conv2D(16, 8, strides=4, activation="relu")),
        *(layers.Conv2D(32, 3), layers.MaxPool2D(padding="same"), layers.ReLU(), layers.Flatten()),
        *(layers.Dense(256, "relu"), layers.Dense(len(train.class_names), "softmax")),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
tensorboard_callback = keras.callbacks.TensorBoard(sys.argv[2], histogram_freq=1)
history = model.fit(train, validation_data=held_out, callbacks=[tensorboard_callback], verbose=0).history
print_training_result(time.perf_counter() - started, history["val_accuracy"][-1])
