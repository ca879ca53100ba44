import os

from orchestrator.store._tracking import mlflow_environment

# Tests read MLflow stores in this process too.
os.environ.update(mlflow_environment())
