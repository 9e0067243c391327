"""Runs whatever maps arrays to arrays. A kind of model gives only an `ArrayModel`."""
