"""``ringserve calibrate meg2``, and the measurements that training and export share."""
