kind: randomize
mdp: {file: ../../uav-patrol.csv, discount: 0.9, start: base}
keep: 0.8
constraints: [{name: fuel, column: fuel, max: 38}]
