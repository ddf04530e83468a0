"""The switches with which experiment trackers stop uploading."""

import os

_SWITCHES = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
}
# Without these, MLflow and Trackio write local files.
_SERVERS = ("MLFLOW_TRACKING_URI", "TRACKIO_SPACE_ID")


def turn_off_uploads() -> None:
    os.environ.update(_SWITCHES)
    for name in _SERVERS:
        if not os.environ.get(name, "").startswith(("/", ".", "file:", "sqlite:")):
            os.environ.pop(name, None)
