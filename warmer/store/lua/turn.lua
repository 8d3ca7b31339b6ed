-- Gives one process in the fleet each period's turn at a repeated query.
-- KEYS[1] is `@poll:<name>`: period (when the last good turn's began), checked (when that turn ended), error,
--   holder, busy (until when a turn is held, or the next must wait after a failure), and again_by.
-- Arguments: token; every; hold (seconds); step: 'take', 'renew', or 'end' with error and rest, or with period
--   and perhaps again_by (when the next turn is due, if that is within the period).
-- Result: for 'take', false or {now, period}; for 'end', whether an error was on record.
local state = pairs_of(call('HGETALL', KEYS[1]))

local function record(...)
  even_when_full()
  call('HSET', KEYS[1], ...)
  call('PEXPIRE', KEYS[1], ms(a.every + 86400))
end

if a.step == 'take' then
  local due = math.min((tonumber(state.period) or -math.huge) + a.every, tonumber(state.again_by) or math.huge)
  if now < math.max(due, tonumber(state.busy) or 0) then return cmsgpack.pack(false) end
  record('holder', a.token, 'busy', exact(now + a.hold))
  -- A turn that is only a little late keeps its place, so that the delays do not add up.
  return cmsgpack.pack({now, now < due + math.min(a.every / 2, 2) and due or now})
end

if state.holder ~= a.token then return cmsgpack.pack(false) end
if a.step == 'renew' then
  record('busy', exact(now + a.hold))
elseif a.period then
  record('holder', '', 'busy', 0, 'error', '', 'period', exact(a.period), 'checked', NOW,
    'again_by', a.again_by and exact(a.again_by) or '')
else
  record('holder', '', 'busy', exact(now + a.rest), 'error', a.error)
end
return cmsgpack.pack((state.error or '') ~= '')
