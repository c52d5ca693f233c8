# 300 worn machines, looked after for 6 weeks by rule of thumb. Which fixed rule would have earned most?
kind: evaluate
logs: maintenance-logs.csv
policies: maintenance-policies.csv
