watcher: towline watcher
worker: towline worker
beat: towline beat
flower: towline flower
