"""MLflow: runs, figures and models. Nothing else imports mlflow."""
