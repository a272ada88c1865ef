"""Short cuts to the library's inner parts, for the tests that look at one alone."""

import numpy as np

from expertree.data.dataset import Dataset
from expertree.data.encoding import Encoder
from expertree.data.profile import profile_of
from expertree.data.tables import as_table


def profile(table, max_levels=None):
    return profile_of(Dataset.of(table, np.zeros(len(table))), False, max_levels)


def schema_of(table):
    return profile(table).schema


def encoder_of(table, style, max_levels=None):
    return Encoder.fit(profile(table, max_levels), style)


def values_of(schema, table):
    return schema.values(as_table(table))
