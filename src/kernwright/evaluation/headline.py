# MOVED
from kernwright.evaluation.measures import expected_error as expected_error
from kernwright.evaluation.measures import held_out_scores as held_out_scores
