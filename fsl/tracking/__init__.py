"""MLflow: runs, figures and models. Nothing else imports mlflow."""

import logging
import os

# MLflow reads these when it is imported.
for _name, _value in {
    # It would otherwise contact its makers and a model catalogue.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    # One call to a server that is down would otherwise block for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}.items():
    os.environ.setdefault(_name, _value)

# It logs a traceback of each error that it then raises, as of a full disk twice a second.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda record: not record.exc_info)
