"""From a batch of rows to predictions. An `Invoker` calls a model's runner, and a `Predictor` decodes the result."""
