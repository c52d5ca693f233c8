# A car's radar follows a vehicle 60 m ahead. How often does an interferer mislead it, under each defence?
kind: radar-risk
radar: {carrier_ghz: 77, slope_mhz_per_us: 4.04, rate_msps: 7.38, samples: 128, chirps: 256, chirp_us: 24.3}
target: {range: 60, speed: -8, snr_db: 25}
interferer: {power_db: 30, timing_error_ns: 5, slope_error: 0.001}
trials: 100
