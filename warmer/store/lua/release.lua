-- Gives up leases, and shares each failure so that the waiters do not all try in turn.
-- Uses: _cache.lua
-- Arguments: token; texts; errors (for each key, or '' if it was not tried); share (seconds); staged; last.
-- Result: for each key, how many times in a row it has failed.
local attempts, LEASES, REMEMBER = {}, CACHE .. 'leases', 180
local holders = call('HMGET', LEASES, unpack(a.texts))
for i, text in ipairs(a.texts) do
  attempts[i] = 1
  if token_of(holders[i]) == a.token then
    call('HDEL', LEASES, text)
    if a.errors[i] ~= '' then
      local before = call('GET', FAILURE .. text)
      if before then attempts[i] = cmsgpack.unpack(before)[2] + 1 end
      -- A key that fails only once, as in a flood of bad keys, is soon forgotten.
      local record = cmsgpack.pack({now + a.share, attempts[i], a.errors[i]})
      call('SET', FAILURE .. text, record, 'EX', before and REMEMBER or 45)
      call('SET', CACHE .. 'failing', 1, 'EX', REMEMBER)
    end
  end
end
if a.last then call('DEL', CACHE .. 'lease:' .. a.token) end
return cmsgpack.pack(attempts)
