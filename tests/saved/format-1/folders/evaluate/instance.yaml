kind: evaluate
logs: ../../maintenance-logs.csv
policies: ../../maintenance-policies.csv
