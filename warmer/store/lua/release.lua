-- Gives up leases, and shares each failure so that the waiters do not all try in turn.
-- Uses: _cache.lua _indexes.lua _entry.lua _fenced.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua
-- Keys: lease:{token} failing v:{texts} large:{texts} f:{texts} fs:{texts} fd:{texts} fk:{texts} @tag:\x01{cache}:{texts}
-- Arguments: token; joined (key -> the token of a lease that this load shares); texts;
--   errors (for each key, or '' if it was not tried); failures (for a function: each key's kind of failure);
--   share (seconds); staged; in_turn; last; running (the call has timed out, and goes on);
--   refresh (its answer is an invalidation even if nothing is stored).
-- Result: {for each key, how many times in a row it has failed, or 0 if its lease was gone; tags to sweep}.
local attempts, dropped, LEASES, REMEMBER = {}, {}, CACHE .. 'leases', 180
if a.failures then
  need_schedules()
  need_dependents(a.texts)
end
if lacking then return lacking end

local holders = call('HMGET', LEASES, unpack(a.texts))
for i, text in ipairs(a.texts) do
  local failure = a.failures and a.failures[i]
  attempts[i] = 0
  -- A load that shares a lease leaves it to its holder, unless it has the origin's answer.
  if token_of(holders[i]) == (failure == 'answer' and a.joined and a.joined[text] or a.token) then
    attempts[i] = 1
    call('HDEL', LEASES, text)
    if a.running then note_fenced(text, holders[i]) end
    if failure == 'answer' and not a.staged then
      local had_value = call('UNLINK', CACHE .. 'v:' .. text, CACHE .. 'large:' .. text) > 0
      if had_value or a.refresh then dropped[#dropped + 1] = text end
    end
    if a.errors[i] ~= '' then
      local before = call('GET', FAILURE .. text)
      -- An answer is not a failure, however often it is given.
      local answer = failure == 'answer'
      if before and not answer then attempts[i] = cmsgpack.unpack(before)[2] + 1 end
      -- A key that fails only once, as in a flood of bad keys, is soon forgotten.
      local record = cmsgpack.pack({now + a.share, attempts[i], a.errors[i]})
      call('SET', FAILURE .. text, record, 'EX', (before or answer and a.in_turn) and REMEMBER or 45)
      call('SET', CACHE .. 'failing', 1, 'EX', REMEMBER)
      call('SET', CACHE .. 'fd:' .. text, c.definition, 'PX', ms(a.share))
      if failure then call('SET', CACHE .. 'fk:' .. text, failure, 'PX', ms(a.share)) end
    end
  elseif not a.running then
    end_fenced(text, a.token)
  end
end
if #dropped > 0 then
  outdate_dependents(dropped, nil, true)
  for _, index in ipairs(indexes()) do
    if (index.definition or c.definition) ~= c.definition then move_due(index.prefix .. 'due', dropped, now) end
  end
  announce('dropped', dropped)
end
if a.last then call('DEL', CACHE .. 'lease:' .. a.token) end
return cmsgpack.pack({attempts, unswept})
