enabled: true
uri: null # by default $MLFLOW_TRACKING_URI, or else mlflow.db in the state folder
experiment: kernels
