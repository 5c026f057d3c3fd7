"""The model of normal operation, against which a change is measured: factors, forecasts and covariances."""
