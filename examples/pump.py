"""Write pump.csv and lab.csv: a simulated pump, as a plant's software might export it."""

from pathlib import Path

import numpy as np
import pandas as pd

N_ROWS = 6000
rng = np.random.default_rng(0)


def wandering(memory):
    values = pd.Series(rng.normal(size=N_ROWS + 500)).ewm(span=memory).mean().to_numpy()[500:]
    return values / values.std()


def read(values, noise):
    return (values + rng.normal(0, noise, N_ROWS)).round(2)


speed, valve, warmth = wandering(12), wandering(8), wandering(40)
rows = pd.DataFrame(
    {
        "Time": pd.date_range("2026-03-01", periods=N_ROWS, freq="10min"),
        "Speed": read(1450 + 120 * speed, 3),
        "Valve": read(55 + 11 * valve, 0.3),
        "Oil temp": read(62 + 5 * warmth, 0.15),
        "Pressure": read(6 + 0.8 * speed - 0.5 * valve, 0.25),
        "Current": read(40 + 4 * speed + 2 * valve, 1.2),
        "Ambient": read(14 + 2 * warmth + 3 * wandering(60), 0.3),
        "Shift": np.array(["early", "late", "night"])[np.arange(N_ROWS) // 48 % 3],
    }
)
vibration = 4 + 0.7 * speed + 0.25 * valve**2 + 0.35 * speed * warmth + 0.4 * np.tanh(2 * warmth)
lab = pd.DataFrame({"Time": rows.Time + pd.Timedelta("2min"), "Vibration": read(vibration, 0.1)})

rows.loc[5500:, "Ambient"] += 18  # The sensor fails in the last days.
rows.loc[rng.random(N_ROWS) < 0.01, "Pressure"] = -999
dialect = {"sep": ";", "decimal": ",", "index": False, "date_format": "%d.%m.%Y %H:%M"}
Path("pump.csv").write_text("Pump 7, exported by the control room\n" + rows.to_csv(**dialect))
lab[::4].to_csv("lab.csv", **dialect)
