-- Adds a process's counts to a cache's last hour, last day and top keys.
-- Uses: _cache.lua _periods.lua
-- Keys: ledger:{measures}:0 ledger:{measures}:1
-- Arguments: hour, day (name -> amount); tops (each {measure, whether amounts add up, period, texts, amounts});
--   measures (of those); size (of each top).
-- Result: true.
if next(a.hour) then add_to_hour(a.hour) end
if next(a.day) then add_to_day(a.day) end

-- A row is {text, amount, rank}. Where amounts add up, every rank drops by that of the best key left out, as in
-- Misra and Gries's summary. So a key that has become hot soon displaces those that were counted for longer.
local function merge(rows, adds_up, texts, amounts)
  local by_text = {}
  for _, row in ipairs(rows) do by_text[row[1]] = row end
  for i, text in ipairs(texts) do
    local row = by_text[text]
    if not row then
      rows[#rows + 1] = {text, amounts[i], amounts[i]}
    elseif adds_up then
      row[2], row[3] = row[2] + amounts[i], row[3] + amounts[i]
    else
      row[2], row[3] = math.max(row[2], amounts[i]), math.max(row[2], amounts[i])
    end
  end
  if #rows <= a.size then return rows end
  table.sort(rows, function(one, other) return one[3] > other[3] end)
  local kept, drop = {}, adds_up and rows[a.size + 1][3] or 0
  for i = 1, a.size do kept[i] = {rows[i][1], rows[i][2], rows[i][3] - drop} end
  return kept
end

-- A top is stored for this period and the one before, as {since, until, rows}.
for _, top in ipairs(a.tops) do
  local measure, adds_up, length, texts, amounts = unpack(top)
  local period = math.floor(now / length)
  local key, ends_at = CACHE .. 'ledger:' .. measure .. ':' .. period % 2, (period + 2) * length
  local packed = call('GET', key)
  local stored = packed and cmsgpack.unpack(packed)
  if not stored or stored[2] ~= ends_at then stored = {now, ends_at, {}} end
  stored[3] = merge(stored[3], adds_up, texts, amounts)
  call('SET', key, cmsgpack.pack(stored), 'PXAT', ms(ends_at))
end
return cmsgpack.pack(true)
