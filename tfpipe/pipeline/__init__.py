"""Source + order + transform -> `tf.data.Dataset`.

`streams` and `cache` are NumPy only. `dataset` hands their rows to TensorFlow many steps at a time.
"""
