"""Forecasts at each box: their models, issuing and scores."""
