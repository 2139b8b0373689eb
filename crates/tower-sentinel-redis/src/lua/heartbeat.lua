-- A sorted set of nodes, by the millisecond of each one's last heartbeat. ARGV[1] is the node, or
-- empty for a guest, and ARGV[2] the milliseconds for which a silent one stays.
local time = redis.call('TIME')
local now, silent_for = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[2])
-- After these, even a full Redis takes the node.
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - silent_for)
redis.call('ZREMRANGEBYSCORE', KEYS[1], now + silent_for, '+inf')
if ARGV[1] ~= '' then
  redis.call('ZADD', KEYS[1], now, ARGV[1])
  redis.call('PEXPIRE', KEYS[1], silent_for)
end
return redis.call('ZCARD', KEYS[1])
