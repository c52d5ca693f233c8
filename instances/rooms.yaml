# A short run, to show the steps. Without `width` and `training`, and with 500 rooms, it learns much more.
kind: radar-cloud
rooms: {count: 80, views: 2}
width: 8
training: {steps: 350, batch: 4, learning_rate: 0.01}
