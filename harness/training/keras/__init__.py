"""Trains Keras models: with Keras' own `fit`, on the fast engine, or with a HyperModel's `fit`."""

from harness.training.keras.fast.trainer import FastTrainer
from harness.training.keras.own_fit import DeclinedOwnFit, OwnFitTrainer
from harness.training.keras.plain import KerasTrainer

TRAINERS = [FastTrainer, KerasTrainer, DeclinedOwnFit, OwnFitTrainer]
