-- Put before every script. ARGV[1] is a MessagePack map of arguments, here `a`; results are MessagePack.
-- Times are seconds on Redis's clock. A script finds its keys' names from KEYS[1], whose slot they share.
-- Keys: @nothing @born @invalidated @log
local a = cmsgpack.unpack(ARGV[1])
local call = redis.call
local clock = call('TIME')
local NOW = clock[1] .. '.' .. string.sub('00000' .. clock[2], -6)  -- printing a number is slow
local now = tonumber(NOW)
local SHARD = string.match(KEYS[1], '^.-}:')

local function ms(seconds) return math.ceil(seconds * 1000) end

-- Has a key gone by `instant`, unless it goes sooner. Redis keeps a key through its last millisecond.
local function gone_by(instant) return math.floor(instant * 1000) - 1 end
local function end_by(key, instant)
  local left = call('PTTL', key)
  if left == -1 or now + left / 1000 > instant - 0.002 then call('PEXPIREAT', key, gone_by(instant)) end
end

-- Numbers become text with all their digits; `..` keeps only fourteen.
local function exact(number) return string.format('%.17g', number) end

-- A full Redis refuses a script at its first write, unless that write frees memory. Scripts that must
-- work even then, and that add only a bounded amount, start with this.
local function even_when_full() call('DEL', SHARD .. '@nothing') end

local function pairs_of(flat)
  local map = {}
  for i = 1, #flat, 2 do map[flat[i]] = flat[i + 1] end
  return map
end

-- Since when this server is known to have lost nothing. One that keeps INFO to itself may have, just now.
local function intact_since()
  local info = (not redis.acl_check_cmd or redis.acl_check_cmd('INFO')) and redis.pcall('INFO', 'all')
  if type(info) ~= 'string' or string.find(info, 'cmdstat_flush') or not string.find(info, 'evicted_keys:0') then return now end
  return now - (tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) or -1) - 1
end

-- When this shard's data began. The record of invalidations begins with it; see _invalidated.lua.
local born
local function data_since()
  born = born or tonumber(call('GET', SHARD .. '@born'))
  if not born then
    born = now
    call('SET', SHARD .. '@born', NOW)
    call('ZADD', SHARD .. '@invalidated', 'NX', exact(-intact_since()), '\0')
  end
  return born
end

-- Tells every reader of a change. For the first minute of a server's data, drops are also logged:
-- with that log, a reader that lost its subscription to a restart can tell which copies are still good.
local function publish(channel, sender, kind, cache, names, grace)
  local message = cmsgpack.pack({sender, kind, cache, names, grace})
  call('PUBLISH', channel, message)
  if kind == 'changed' then return end
  if now < data_since() + 60 and call('LLEN', SHARD .. '@log') < 1000 then
    call('RPUSH', SHARD .. '@log', message)
    call('EXPIRE', SHARD .. '@log', 120)
  end
end

