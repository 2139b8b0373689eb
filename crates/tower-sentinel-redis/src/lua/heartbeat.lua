-- A sorted set of nodes, by the millisecond of each one's last heartbeat.
local time = redis.call('TIME')
local now, silent_for = time[1] * 1000 + math.floor(time[2] / 1000), 3500
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - silent_for)
redis.call('ZREMRANGEBYSCORE', KEYS[1], now + silent_for, '+inf')
redis.call('PEXPIRE', KEYS[1], silent_for)
return redis.call('ZCARD', KEYS[1])
