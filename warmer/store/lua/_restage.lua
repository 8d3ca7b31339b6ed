-- When a row of an event gains or loses keys, what other occurrences have staged for them may be wrong too:
--
--   sale B stages 12:00 ... sale A, from 11:00 to 13:00, is inserted ... B's value lacks A's discount
local function restage(texts, loaded_before)
  local names, dropped = prefixed(CACHE .. 'v:', texts), {}
  for i, raw in ipairs(call('MGET', unpack(names))) do
    local all, slots = parse(raw), {}
    for _, slot in ipairs(all) do
      if not hidden(slot) or slot.loaded_at >= loaded_before then slots[#slots + 1] = slot end
    end
    if #slots < #all then
      rewrite(texts[i], slots)
      dropped[#dropped + 1] = texts[i]
    end
  end
  for _, index in ipairs(indexes()) do
    for instant, opens_at in pairs(stages(index)) do move_due(stage_queue(index, instant), texts, math.max(now, opens_at)) end
  end
  call('HDEL', CACHE .. 'leases', unpack(texts))
  if #dropped > 0 then announce('dropped', dropped) end
end

