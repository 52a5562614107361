# MOVED
from kernwright.forecast.prediction import backtest as backtest
from kernwright.forecast.prediction import forecasts as forecasts
from kernwright.forecast.prediction import panel_of as panel_of
from kernwright.forecast.prediction import verdict as verdict
