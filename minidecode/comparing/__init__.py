"""Compare decoding methods on many prompts, with numbers.

experiment.py decodes -> measures.py scores the outputs -> intervals.py says how sure that is
                      -> results.py makes the table and the CSV file

own.py adds measures of the user's own.
"""

from minidecode.comparing.experiment import compare
from minidecode.comparing.intervals import Estimate
from minidecode.comparing.results import Comparison, Result

__all__ = ["Comparison", "Estimate", "Result", "compare"]
