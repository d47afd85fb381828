import unittest

from tides import median, tidal_range


class TidesTest(unittest.TestCase):
    def test_median_of_odd_count(self):
        self.assertEqual(median([3.0, 1.0, 2.0]), 2.0)

    def test_median_of_even_count(self):
        self.assertEqual(median([4.0, 1.0, 3.0, 2.0]), 2.5)

    def test_tidal_range(self):
        self.assertEqual(tidal_range([0.5, 4.5, 2.0]), 4.0)
